op: blur
runs_on: host
problem:
  rows: {min: 16, max: 1024}
  cols: {min: 64, max: 2048}
parameters:
  BLOCK: {min: 4, max: 1024, step: 4}
  UNROLL: {min: 1, max: 16}
  LEVEL: [1, 2, 3]
sources: [blur.c]
build: [cc, "-O{LEVEL}", "-DBLOCK={BLOCK}", "-DUNROLL={UNROLL}", blur.c, -o, "{output}"]
run: ["{output}", "{rows}", "{cols}"]
