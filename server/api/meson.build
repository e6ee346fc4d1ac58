api_sources = files(
  'admission.c',
  'bind.c',
  'body.c',
  'config.c',
  'connections.c',
  'log.c',
  'requests.c',
  'run_options.c',
)
json_shim_dep = declare_dependency(
  link_with: static_library(
    'json_shim',
    files('rapidjson.cc'),
    include_directories: includes,
    dependencies: dependency('RapidJSON', include_type: 'system'),
  ),
)
api_deps = [engine_dep, rpc_dep, json_shim_dep, dependency('libisal')]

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
