# Everything below the protocols. Each folder adds to these.
engine_sources = files('json.c')
engine_deps = [kernels_dep, dependency('jansson'), dependency('libisal'), dependency('libsodium')]

subdir('graph')
subdir('compile')
subdir('dialects')
subdir('runtime')

engine_dep = declare_dependency(
  link_with: static_library('engine', engine_sources, dependencies: engine_deps),
  dependencies: engine_deps,
)

subdir('api')
