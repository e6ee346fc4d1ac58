common_deps = [
  dependency('threads'),
  dependency('libxxhash').partial_dependency(compile_args: true),
  cc.find_library('m'),
]

common_lib = static_library(
  'common',
  files(
    'arena.c',
    'budget.c',
    'buffer.c',
    'dtype.c',
    'encoding.c',
    'files.c',
    'files_io.c',
    'formats.c',
    'map.c',
    'memory.c',
    'npy.c',
    'paging.c',
    'path.c',
    'shape.c',
    'signature.c',
    'status.c',
    'suggest.c',
    'tensor.c',
    'thread.c',
    'vec.c',
  ),
  include_directories: includes,
  dependencies: common_deps,
)

common_dep = declare_dependency(
  link_with: common_lib,
  include_directories: includes,
  dependencies: common_deps,
)
