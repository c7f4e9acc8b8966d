package sqsqueue

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

const (
	maxMessageSize = 1 << 20
	maxAttributes  = 10
	// keyAttribute carries a key that cannot be the message group, and any key on a standard
	// queue, whose groups some servers drop.
	keyAttribute = "paceline-key"
	// ownGroup starts the group that a message gets in place of such a key, or on a FIFO queue of none.
	ownGroup = "paceline:"
)

var (
	validGroup   = regexp.MustCompile(`^[!-~]{1,128}$`)
	validName    = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
)

// isText reports whether SQS takes b as a body or a string.
func isText(b []byte) bool {
	forbidden := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xfffe || r == 0xffff }
	return len(b) > 0 && utf8.Valid(b) && !bytes.ContainsFunc(b, forbidden)
}

// encode returns m as SQS carries it, in an envelope if it cannot as it is, and its size.
func encode(m *queue.Message, fifo bool) (entry types.SendMessageBatchRequestEntry, size int, err error) {
	attributes := queue.PackedAttributes(m)
	if fifo {
		// An id that outlived this send would make SQS drop a quick redrive.
		entry.MessageDeduplicationId = aws.String(tokens.Random{}.Generate("send"))
	}
	if fifo || len(m.Key) > 0 {
		entry.MessageGroupId = aws.String(string(m.Key))
		if !validGroup.Match(m.Key) || bytes.HasPrefix(m.Key, []byte(ownGroup)) {
			entry.MessageGroupId = aws.String(ownGroup + tokens.Derive(string(m.Key)))
		}
	}
	if len(m.Key) > 0 && (!fifo || *entry.MessageGroupId != string(m.Key)) {
		attributes = append(slices.Clip(attributes), queue.Attribute{Name: keyAttribute, Value: m.Key})
	}
	values, size, ok := encodeAttributes(attributes)
	if size += len(m.Body); ok && size <= maxMessageSize && isText(m.Body) {
		entry.MessageBody, entry.MessageAttributes = aws.String(string(m.Body)), values
		return entry, size, nil
	}
	line, err := queue.Envelope(m, maxMessageSize)
	entry.MessageBody = aws.String(string(line))
	return entry, len(line), err
}

func encodeAttributes(attributes []queue.Attribute) (values map[string]types.MessageAttributeValue, size int, ok bool) {
	values = map[string]types.MessageAttributeValue{}
	for _, a := range attributes {
		_, twice := values[a.Name]
		if twice || len(a.Value) == 0 || len(a.Name) > 256 || !validName.MatchString(a.Name) || reservedName.MatchString(a.Name) {
			return nil, 0, false
		}
		kind := a.Type
		if kind == "" {
			kind = plainType(a.Value)
		}
		value := types.MessageAttributeValue{DataType: &kind}
		switch {
		case strings.HasPrefix(kind, "Binary"):
			value.BinaryValue = a.Value
		case isText(a.Value):
			value.StringValue = aws.String(string(a.Value))
		default:
			return nil, 0, false
		}
		values[a.Name], size = value, size+len(a.Name)+len(kind)+len(a.Value)
	}
	return values, size, len(values) <= maxAttributes
}

// plainType is the type of an attribute that names none.
func plainType(value []byte) string {
	if isText(value) {
		return "String"
	}
	return "Binary"
}

func addAttribute(m *queue.Message, name, kind string, value []byte) {
	if name == keyAttribute {
		m.Key = value
		return
	}
	if kind == plainType(value) {
		kind = ""
	}
	at, _ := slices.BinarySearchFunc(m.Attributes, name, func(a queue.Attribute, name string) int { return strings.Compare(a.Name, name) })
	m.Attributes = slices.Insert(m.Attributes, at, queue.Attribute{Name: name, Value: value, Type: kind})
}

func (c Config) decode(received *types.Message) *queue.Message {
	id, group := aws.ToString(received.MessageId), received.Attributes["MessageGroupId"]
	m := &queue.Message{Body: []byte(aws.ToString(received.Body)), ID: id, Identity: "sqs/" + id}
	m.Receives, _ = strconv.Atoi(received.Attributes["ApproximateReceiveCount"])
	if sent, err := strconv.ParseInt(received.Attributes["SentTimestamp"], 10, 64); err == nil {
		m.Time = time.UnixMilli(sent)
	}
	if group != "" && !strings.HasPrefix(group, ownGroup) {
		m.Key = []byte(group)
	}
	if c.fifo() { // on a standard queue a group orders nothing
		m.OrderKey = group
	}
	for name, a := range received.MessageAttributes {
		addAttribute(m, name, aws.ToString(a.DataType), append([]byte(aws.ToString(a.StringValue)), a.BinaryValue...))
	}
	if queue.Unpack(m); m.Trail == nil && !c.KeepSNSEnvelope {
		unwrapSNS(m)
	}
	return m
}

// unwrapSNS replaces a notification, as SNS sends it without raw delivery, with the message inside.
func unwrapSNS(m *queue.Message) {
	var n struct {
		Type, TopicArn    string
		Message           *string
		MessageAttributes map[string]struct{ Type, Value string }
	}
	if !bytes.Contains(m.Body, []byte(`"TopicArn"`)) || json.Unmarshal(m.Body, &n) != nil ||
		n.Type != "Notification" || !strings.HasPrefix(n.TopicArn, "arn:") || n.Message == nil {
		return
	}
	m.Body = []byte(*n.Message)
	for name, a := range n.MessageAttributes {
		value := []byte(a.Value)
		if decoded, err := base64.StdEncoding.DecodeString(a.Value); err == nil && a.Type == "Binary" {
			value = decoded
		}
		addAttribute(m, name, a.Type, value)
	}
}
