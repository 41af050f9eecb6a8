# The generated code is committed, so only a change to the protocol needs
# protoc, protoc-gen-go and protoc-gen-go-grpc.
.PHONY: proto
proto:
	protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. internal/plugin/pb/backend.proto

# The example is a module of its own. It stays out of bin/, where its
# imaginary devices would win --backend auto.
all: bin/examples/gorun-plugin-toy
bin/examples/gorun-plugin-toy: FORCE
	cd examples/plugin && CGO_ENABLED=0 $(GO_BUILD) -o $(abspath $@) .

# The tests' faulty backend wraps the example, so it is built in a workspace of both modules.
build/broken/gorun-plugin-broken: FORCE
	mkdir -p $(@D) && cd $(@D) && rm -f go.work && $(GO) work init ../.. ../../examples/plugin
	GOWORK=$(abspath $(@D))/go.work CGO_ENABLED=0 $(GO_BUILD) -o $@ ./test/plugins/testdata/broken

test-programs: build/broken/gorun-plugin-broken
