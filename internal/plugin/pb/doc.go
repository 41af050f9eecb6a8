// Package pb is the gRPC protocol between an agent and a backend plugin.
package pb

// Version is the version of the protocol that the handshake agrees on.
const Version = 1

// Kind tells backend plugins from gorun's other helper processes.
const Kind = "backend"
