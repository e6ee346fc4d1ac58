sources = files(
  'arena.c',
  'dtype.c',
  'map.c',
  'memory.c',
  'npy.c',
  'paging.c',
  'shape.c',
  'status.c',
  'tensor.c',
  'vec.c',
  'rpc/address.c',
  'rpc/decode.c',
  'rpc/encode.c',
)
unit_tests += {'common': {'sources': sources, 'dependencies': [harness_dep, rpc_dep, tensorflow_proto_dep]}}
