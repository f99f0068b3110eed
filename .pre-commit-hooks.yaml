- id: ptxgen-lint
  name: ptxgen lint
  description: Check PTX files without running them.
  entry: ptxgen lint
  language: python
  files: \.ptx$
