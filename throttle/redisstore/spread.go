package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// share is the ops of a batch that belong to one hash tag.
type share struct {
	call
	origins []int // each op's index in the batch
	lent    int   // how many ops come before those
	cmd     once
}

// runSpread runs a batch whose tenants live on different servers. What concerns the whole bucket
// goes first, and its gate is then handed to one script for each tenant, all in one pipeline.
func (s *Store) runSpread(ctx context.Context, b *engine.Batch) error {
	shares, shared := split(b)
	b.Results = make([]engine.Result, len(b.Ops))
	var gate engine.Gate
	if shared != "" {
		first := shares[shared]
		if first == nil {
			first = &share{call: call{Batch: &engine.Batch{Holder: b.Holder, Names: []string{shared}}, tagged: 2}}
		}
		delete(shares, shared)
		first.Ops = append(first.Ops, engine.Op{Verb: engine.Read, Keys: []int{0}})
		if err := s.run(ctx, &first.call); err != nil {
			return err
		}
		first.report(b)
		gate = first.Results[len(first.Ops)-1].State.Gate
		gate.OverUntil, gate.SlowUntil = 0, 0
	}
	pipe := s.client.Pipeline()
	for _, sh := range shares {
		if gate.Expires > 0 {
			sh.lend(&gate)
		}
		sh.cmd = s.command(ctx, &sh.call, true)
		_ = pipe.Process(ctx, sh.cmd) // only queues it
	}
	_, failure := pipe.Exec(ctx)
	for _, sh := range shares {
		if err := s.finish(ctx, &sh.call, sh.cmd); err != nil {
			if sh.cmd.Err() == nil {
				return errors.Join(failure, err)
			}
			return err
		}
		sh.report(b)
	}
	return nil
}

// lend gives the bucket's gate to the key after the last, which stands in for the bucket's own and is never saved.
func (sh *share) lend(gate *engine.Gate) {
	sh.Ops = slices.Insert(sh.Ops, 0, engine.Op{Verb: engine.Swap, Keys: []int{len(sh.Names)}, Gate: gate})
	sh.lent = 1
}

func (sh *share) report(b *engine.Batch) {
	b.Now = max(b.Now, sh.Now)
	for i, origin := range sh.origins {
		b.Results[origin] = sh.Results[sh.lent+i]
	}
}

// split groups the ops by hash tag. It also returns the bucket's own key if any op on a tenant reads it.
func split(b *engine.Batch) (shares map[string]*share, shared string) {
	const remote = -1
	shares = map[string]*share{}
	for i, op := range b.Ops {
		tag := tagOf(b.Names[op.Keys[len(op.Keys)-1]], 2)
		sh := shares[tag]
		if sh == nil {
			sh = &share{call: call{Batch: &engine.Batch{Holder: b.Holder}, tagged: 2}}
			shares[tag] = sh
		}
		op.Keys = slices.Clone(op.Keys)
		for scope, key := range op.Keys {
			name := b.Names[key]
			if scope == 0 && len(op.Keys) > 1 {
				shared, op.Keys[0] = name, remote
			} else if op.Keys[scope] = slices.Index(sh.Names, name); op.Keys[scope] < 0 {
				op.Keys[scope], sh.Names = len(sh.Names), append(sh.Names, name)
			}
		}
		sh.Ops, sh.origins = append(sh.Ops, op), append(sh.origins, i)
	}
	for _, sh := range shares {
		for _, op := range sh.Ops {
			if op.Keys[0] == remote {
				op.Keys[0] = len(sh.Names)
			}
		}
	}
	return shares, shared
}
