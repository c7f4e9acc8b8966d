package brokertest

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

type acl = kmsg.CreateACLsRequestCreation

const read, write, describe = kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe

func onTopic(name string, operation kmsg.ACLOperation) acl {
	return acl{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, Operation: operation}
}

func onGroup(name string) acl {
	return acl{ResourceType: kmsg.ACLResourceTypeGroup, ResourceName: name, Operation: read}
}

// allow adds ACLs, and waits until the broker has them.
func (r *rig) allow(user string, acls ...acl) {
	principal := "User:" + user
	for _, a := range acls {
		a.Principal, a.Host, a.PermissionType, a.ResourcePatternType = principal, "*", kmsg.ACLPermissionTypeAllow, kmsg.ACLResourcePatternTypeLiteral
		reply := kafkatest.Ask[*kmsg.CreateACLsResponse](r, r.kafka, &kmsg.CreateACLsRequest{Creations: []acl{a}})
		must(r, kerr.ErrorForCode(reply.Results[0].ErrorCode))
		testserver.Eventually(r, "the broker has the ACL", func() bool {
			return len(kafkatest.Ask[*kmsg.DescribeACLsResponse](r, r.kafka, &kmsg.DescribeACLsRequest{
				ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.ResourcePatternType,
				Principal: &principal, Operation: a.Operation, PermissionType: a.PermissionType,
			}).Resources) > 0
		})
	}
}

// need is an ACL, and the words that name it when it is missing.
type need struct {
	acl
	words []string
}

// guarded sets up a pipeline whose user has no rights yet, with ten events and one that the API refuses.
// It returns what running it needs, and what a redrive does.
func (r *rig) guarded() (user string, run, redrive []need) {
	user, topic, dead := r.newUser(512), r.kafka.Topic(r, 1), r.kafka.Topic(r, 1)
	r.configure(r.logins.scram(512, user, password), topic, dead)
	r.produce(topic, workertest.Events("e", 10)+`{"id":"refused","reply":422}`)
	r.produce(dead, workertest.Events("dead", 5))
	const missing = "an ACL is missing"
	writeDead := need{onTopic(dead, write), []string{missing, dead, "Write"}}
	run = []need{{onTopic(topic, read), []string{missing, topic, "Read"}}, {onGroup(r.group), []string{missing, "Read on the group " + r.group}}, writeDead}
	group := "redrive-" + r.group + ".p"
	redrive = []need{{onTopic(dead, read), []string{missing, dead, "Read"}}, {onGroup(group), []string{missing, "Read on the group " + group}}, writeDead}
	return user, run, redrive
}

func (r *rig) meet(user string, needs []need) {
	for _, n := range needs {
		r.allow(user, n.acl)
	}
}

func leastACLs(r *rig) {
	r.sub("run", func(r *rig) {
		user, run, _ := r.guarded()
		r.meet(user, run)
		r.Run("check --connect", 0)
		r.Run("run --drain", 1, "10 done, 1 dead")
		r.expect(10)
	})
	r.sub("redrive", func(r *rig) {
		user, _, redrive := r.guarded()
		r.meet(user, redrive)
		r.Run("dlq list p", 0, "dead4")
		r.Run("dlq redrive p", 0)
		r.expect(5)
	})
}

// Each is left out in turn: once with no right at all on its resource, and once with Describe, which hides the lack until later.
func missingACLs(r *rig) {
	for i, name := range []string{"Read on the topic", "Read on the group", "Write on the dead letters"} {
		leaveOut := func(r *rig, user string, needs []need, commands ...string) {
			lacking := needs[i]
			r.meet(user, slices.Delete(needs, i, i+1))
			for range 2 {
				for _, command := range commands {
					r.Run(command, 1, lacking.words...)
				}
				lacking.Operation = describe
				r.allow(user, lacking.acl)
			}
		}
		r.sub("run without "+name, func(r *rig) {
			user, run, _ := r.guarded()
			leaveOut(r, user, run, "check --connect", "run --drain")
		})
		r.sub("redrive without "+name, func(r *rig) {
			user, _, redrive := r.guarded()
			leaveOut(r, user, redrive, "dlq redrive p")
			r.expect(0) // with no place to keep, each try would send them again
		})
	}
}
