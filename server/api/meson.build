api_sources = files('admission.c', 'connections.c', 'log.c')
api_deps = [engine_dep, rpc_dep]

subdir('access')
subdir('daemon')
subdir('grpc')
subdir('http')
subdir('kserve')
subdir('master')
subdir('models')
subdir('native')
subdir('operations')
subdir('serving')

api_dep = declare_dependency(
  link_with: static_library('api', api_sources, dependencies: api_deps),
  dependencies: api_deps,
)

graphrund = executable('graphrund', 'daemon/main.c', dependencies: api_dep, install: true)
