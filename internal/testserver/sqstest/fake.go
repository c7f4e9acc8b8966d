package sqstest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// fake is as much of SQS as the tests call. It stores a redrive policy but does not act on it.
type fake struct {
	mu     sync.Mutex
	queues map[string]*fakeQueue
}

type fakeQueue struct {
	attributes map[string]string
	messages   []*stored
}

type stored struct {
	entry
	id, handle   string
	sent, hidden time.Time
	receives     int
}

// entry and request have the fields of every call.
type entry struct {
	ID                string `json:"Id"`
	MessageBody       string
	MessageGroupID    string `json:"MessageGroupId"`
	MessageAttributes json.RawMessage
	ReceiptHandle     string
	VisibilityTimeout time.Duration // in seconds
	DelaySeconds      int
}

type request struct {
	entry
	QueueName           string
	QueueURL            string `json:"QueueUrl"`
	Attributes          map[string]string
	Entries             []entry
	MaxNumberOfMessages int
	WaitTimeSeconds     int
}

type object = map[string]any

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var in request
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil || len(in.Entries) > 10 || in.MaxNumberOfMessages > 10 {
		http.Error(w, `{"__type":"com.amazonaws.sqs#TooManyEntriesInBatchRequest"}`, http.StatusBadRequest)
		return
	}
	action, until := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), time.Now().Add(time.Duration(in.WaitTimeSeconds)*time.Second)
	for {
		out := f.answer(action, &in, r.Host)
		if out == nil {
			http.Error(w, `{"__type":"com.amazonaws.sqs#QueueDoesNotExist"}`, http.StatusBadRequest)
			return
		}
		if len(out) > 0 || time.Now().After(until) {
			w.Header().Set("Content-Type", "application/x-amz-json-1.0")
			_ = json.NewEncoder(w).Encode(out)
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (f *fake) answer(action string, in *request, host string) object {
	f.mu.Lock()
	defer f.mu.Unlock()
	if action == "CreateQueue" {
		q := &fakeQueue{attributes: map[string]string{"QueueArn": "arn:aws:sqs:us-east-1:1:" + in.QueueName, "MessageRetentionPeriod": "345600"}}
		maps.Copy(q.attributes, in.Attributes)
		f.queues[in.QueueName] = q
		return object{"QueueUrl": "http://" + host + "/1/" + in.QueueName}
	}
	q := f.queues[path.Base(in.QueueURL)]
	switch {
	case q == nil:
		return nil
	case action == "GetQueueAttributes":
		return q.describe()
	case action == "ReceiveMessage":
		return q.receive(in)
	case action == "SendMessage" || action == "DeleteMessage":
		in.Entries, action = []entry{in.entry}, action+"Batch"
	}
	failed := []object{}
	for _, e := range in.Entries {
		at := slices.IndexFunc(q.messages, func(m *stored) bool {
			return m.receives > 0 && m.handle == e.ReceiptHandle && m.hidden.After(time.Now())
		})
		switch {
		case action == "SendMessageBatch":
			now := time.Now()
			q.messages = append(q.messages, &stored{entry: e, id: rand.Text(), sent: now, hidden: now.Add(time.Duration(e.DelaySeconds) * time.Second)})
		case at < 0:
			failed = append(failed, object{"Id": e.ID, "Code": "ReceiptHandleIsInvalid", "SenderFault": true})
		case action == "DeleteMessageBatch":
			q.messages = slices.Delete(q.messages, at, at+1)
		default:
			q.messages[at].hidden = time.Now().Add(e.VisibilityTimeout * time.Second)
		}
	}
	return object{"Successful": []object{}, "Failed": failed}
}

func (q *fakeQueue) describe() object {
	hidden, delayed := 0, 0
	for _, m := range q.messages {
		switch {
		case !m.hidden.After(time.Now()):
		case m.receives == 0:
			delayed++
		default:
			hidden++
		}
	}
	attributes := maps.Clone(q.attributes)
	attributes["ApproximateNumberOfMessages"] = fmt.Sprint(len(q.messages) - hidden - delayed)
	attributes["ApproximateNumberOfMessagesDelayed"] = fmt.Sprint(delayed)
	attributes["ApproximateNumberOfMessagesNotVisible"] = fmt.Sprint(hidden)
	return object{"Attributes": attributes}
}

func (q *fakeQueue) receive(in *request) object {
	var messages []object
	now, blocked := time.Now(), map[string]bool{}
	usual, _ := time.ParseDuration(q.attributes["VisibilityTimeout"] + "s")
	for _, m := range q.messages {
		blocked[m.MessageGroupID] = blocked[m.MessageGroupID] || m.hidden.After(now) && q.attributes["FifoQueue"] == "true"
	}
	for _, m := range q.messages {
		if m.hidden.After(now) || blocked[m.MessageGroupID] || len(messages) == max(1, in.MaxNumberOfMessages) {
			continue
		}
		m.handle, m.hidden, m.receives = rand.Text(), now.Add(cmp.Or(in.VisibilityTimeout*time.Second, usual)), m.receives+1
		messages = append(messages, object{
			"MessageId": m.id, "ReceiptHandle": m.handle, "Body": m.MessageBody, "MessageAttributes": m.MessageAttributes,
			"Attributes": object{"ApproximateReceiveCount": fmt.Sprint(m.receives), "SentTimestamp": fmt.Sprint(m.sent.UnixMilli()), "MessageGroupId": m.MessageGroupID},
		})
	}
	if messages == nil {
		return object{}
	}
	return object{"Messages": messages}
}
