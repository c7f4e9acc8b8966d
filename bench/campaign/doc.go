// Package campaign holds only tests. They run real workers on real servers, on loopback, through
// crashes, freezes, cuts and restarts, and print the table in docs/guarantees.md. They need Linux.
//
//	eval "$(.ci/servers start)" && go -C bench test ./campaign -v -timeout 40m -faults -soak 20m
package campaign
