package main

import (
	"io"
	"net"
	"net/url"
	"slices"
	"time"
)

// distant is a connection whose writes arrive late, without holding up the writer.
type distant struct {
	net.Conn
	delay time.Duration
	sent  chan packet
}

type packet struct {
	due  time.Time
	data []byte
}

func delayed(conn net.Conn, delay time.Duration) net.Conn {
	d := distant{conn, delay, make(chan packet, 1024)}
	go func() {
		for p := range d.sent {
			time.Sleep(time.Until(p.due))
			_, _ = conn.Write(p.data) // the reader sees a failure
		}
	}()
	return d
}

func (d distant) Write(data []byte) (int, error) {
	d.sent <- packet{time.Now().Add(d.delay), slices.Clone(data)}
	return len(data), nil
}

// distantRedis returns a URL at which other processes reach Redis after a delay, and what ends that.
func distantRedis(delay time.Duration) (address string, stop func() error) {
	if delay == 0 {
		return server("REDIS"), func() error { return nil }
	}
	listener, target := must(net.Listen("tcp", "127.0.0.1:0")), must(url.Parse(server("REDIS"))).Host
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either side may hang up
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			redis := must(net.Dial("tcp", target))
			go pipe(delayed(redis, delay), client)
			go pipe(client, redis)
		}
	}()
	return "redis://" + listener.Addr().String(), listener.Close
}
