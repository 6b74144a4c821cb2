description: What `probe-matrix record --under` adds to a recorded release.
operators: ["torch.*"]
keys: [CPU]
dtypes: [float32]
checks: none
under: all
isolation: batch
timeout: 10
