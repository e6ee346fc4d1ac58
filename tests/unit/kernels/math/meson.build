sources = files(
  'bytes.c',
  'functions.c',
  'integers.c',
  'lines.c',
  'map.c',
  'reduce.c',
)
unit_tests += {'math': {'sources': sources, 'dependencies': [op_harness_dep]}}
