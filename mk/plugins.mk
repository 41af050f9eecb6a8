# The generated code is committed, so only a change to the protocol needs
# protoc, protoc-gen-go and protoc-gen-go-grpc.
.PHONY: proto
proto:
	protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. internal/pluginpb/backend.proto
