sources = files(
  'attention.c',
  'byte_product.c',
  'conv.c',
  'matmul.c',
  'normalise.c',
  'pooling.c',
  'recur.c',
  'reference.c',
  'statistics.c',
)
unit_tests += {'nn': {'sources': sources, 'dependencies': [op_harness_dep]}}

# These kernels cut their work differently for one thread.
unit_tests += {'nn_serial': unit_tests['nn'] + {'env': {'GRUN_SERIAL': '1'}}}
