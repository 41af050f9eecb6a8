version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, lll, misspell, unconvert]
  exclusions:
    generated: strict
    presets: [std-error-handling]
  settings:
    lll: {line-length: 120, tab-width: 4}
    # The layers, from the bottom. Each rule denies the whole project, and then allows what lies below.
    # A name stands for all that begin with it, unless it ends in $. Tests may import any layer.
    depguard:
      rules:
        env-and-ipc:
          list-mode: lax
          files:
            - ${config-path}/env/**
            - ${config-path}/ipc/**
            - "!$test"
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: env and ipc import nothing of the project
        contract:
          list-mode: lax
          files:
            - ${config-path}/plugins/backend/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: plugins/backend imports only env and ipc, and no gRPC
            - &grpc {pkg: google.golang.org/grpc, desc: every rank would link gRPC}
            - &go-plugin {pkg: github.com/hashicorp/go-plugin, desc: every rank would link gRPC}
        internal:
          list-mode: lax
          files:
            - ${config-path}/internal/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/internal/
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: internal imports only env, ipc, plugins/backend and itself
        below-ccl:
          list-mode: lax
          files:
            - ${config-path}/internal/agentapi/**
            - ${config-path}/internal/plugin/proxy/**
            - ${config-path}/internal/reduce/**
            - ${config-path}/internal/textio/**
            - ${config-path}/plugins/shm/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/plugins/shm/
            - github.com/gorun-hpc/gorun/internal/agentapi
            - github.com/gorun-hpc/gorun/internal/reduce
            - github.com/gorun-hpc/gorun/internal/textio
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: what ccl links imports neither the plugin loader, the devices nor gRPC
            - *grpc
            - *go-plugin
        backends:
          list-mode: lax
          files:
            - ${config-path}/plugins/{shm,nccl,ncclkit,hccl,sdma}/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/plugins/shm/
            - github.com/gorun-hpc/gorun/plugins/sdma/
            - github.com/gorun-hpc/gorun/plugins/ncclkit$
            - github.com/gorun-hpc/gorun/internal/device/
            - github.com/gorun-hpc/gorun/internal/reduce
            - github.com/gorun-hpc/gorun/internal/textio
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: a backend reaches its agent through backend.Host alone, as an outside vendor does
        plugin-servers:
          list-mode: lax
          files:
            - ${config-path}/plugins/*.go
            - ${config-path}/plugins/pmix/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/internal/
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: plugins lies below ccl and the launcher
        ccl:
          list-mode: lax
          files:
            - ${config-path}/ccl/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/ccl
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/plugins/shm$
            - github.com/gorun-hpc/gorun/internal/agentapi
            - github.com/gorun-hpc/gorun/internal/plugin/proxy
            - github.com/gorun-hpc/gorun/internal/reduce
            - github.com/gorun-hpc/gorun/internal/textio
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: ccl imports neither the launcher, a vendor backend nor gRPC
            - *grpc
            - *go-plugin
        launcher:
          list-mode: lax
          files:
            - ${config-path}/launcher/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/plugins/backend$
            - github.com/gorun-hpc/gorun/internal/
            - github.com/gorun-hpc/gorun/launcher
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: the launcher imports neither ccl nor a backend
        backendtest:
          list-mode: lax
          files:
            - ${config-path}/plugins/backendtest/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/ccl
            - github.com/gorun-hpc/gorun/plugins/backend
            - github.com/gorun-hpc/gorun/internal/
            - github.com/gorun-hpc/gorun/launcher/launchertest
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: plugins/backendtest takes only launchertest from the launcher
        bindings:
          list-mode: lax
          files:
            - ${config-path}/bindings/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/ccl
            - github.com/gorun-hpc/gorun/plugins
            - github.com/gorun-hpc/gorun/internal/
            - github.com/gorun-hpc/gorun/bindings/
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: the bindings import neither the launcher nor a command
        examples:
          list-mode: lax
          files:
            - ${config-path}/examples/**
            - "!$test"
          allow:
            - github.com/gorun-hpc/gorun/env
            - github.com/gorun-hpc/gorun/ipc
            - github.com/gorun-hpc/gorun/ccl
            - github.com/gorun-hpc/gorun/plugins
            - github.com/gorun-hpc/gorun/launcher
            - github.com/gorun-hpc/gorun/bindings/
            - github.com/gorun-hpc/gorun/examples/
          deny:
            - pkg: github.com/gorun-hpc/gorun/
              desc: an example can be copied out, so it imports no internal package
formatters:
  enable: [gofmt]
