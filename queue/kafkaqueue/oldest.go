package kafkaqueue

import "context"

// Another client starts at the newest record of a partition that has no offset. So the oldest is committed once it is known.

// noCommit differs from every real commit.
var noCommit = commit{offset: -1}

// startUnplaced is for a partition in which the group has no place.
func (p *partition) startUnplaced() {
	p.unplaced = true
	if p.until == 0 { // it is empty, and will not be read
		p.committed = noCommit
	}
}

// foundOldest makes the next commit include a partition that had no offset.
func (g *generation) foundOldest(p *partition) {
	g.noteCommitted(map[*partition]commit{p: noCommit})
}

// commitRest commits what no heartbeat has yet. If it fails, no acknowledged message is affected.
func (gr *group) commitRest(ctx context.Context) {
	if g := gr.current.Load(); g != nil {
		_ = gr.committer.commit(ctx, min(gr.member.session/4, callTimeout), g, nil)
	}
}
