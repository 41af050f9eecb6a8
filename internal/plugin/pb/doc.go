// Package pb is the gRPC protocol between an agent and a backend plugin.
package pb
