version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, unconvert]
  exclusions:
    generated: strict
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
