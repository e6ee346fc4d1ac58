client_sources = files(
  'array.c',
  'client.c',
  'future.c',
  'handle.c',
  'model.c',
  'model_files.c',
  'partial.c',
  'pipeline.c',
  'result.c',
  'run.c',
  'session.c',
  'status.c',
  'trees.c',
)
client_deps = [rpc_dep]
subdir('builder')
subdir('transport')

# The library's parts, which its tests and benchmarks link directly.
client_lib = static_library('client', client_sources, dependencies: client_deps)
client_dep = declare_dependency(link_with: client_lib, dependencies: client_deps)

libgraphrun = shared_library(
  'graphrun',
  link_whole: client_lib,
  dependencies: client_deps,
  # gRPC keeps a pointer to our log function, so the library cannot be unloaded.
  link_args: '-Wl,-z,nodelete',
  version: meson.project_version(),
  install: true,
)
graphrun_dep = declare_dependency(
  link_with: libgraphrun,
  include_directories: include_directories('include'),
)
install_headers('include/graphrun.h')
install_headers(
  'include/graphrun/builder.h',
  'include/graphrun/client.h',
  'include/graphrun/ops.h',
  'include/graphrun/results.h',
  'include/graphrun/session.h',
  'include/graphrun/types.h',
  subdir: 'graphrun',
)
import('pkgconfig').generate(
  name: 'graphrun',
  description: 'The C client of graphrund',
  libraries: ['-L${libdir}', '-lgraphrun'],
  variables: {'protodir': '${prefix}' / proto_dir},
)

# A private daemon is looked for beside the library.
daemon_link = custom_target(
  'daemon_link',
  output: 'graphrund',
  command: ['ln', '-sf', '../server/api/graphrund', '@OUTPUT@'],
  build_by_default: get_option('daemon'),
)

# Outside the system's folders, the program finds the library wherever the two are moved to.
cli_prefix = get_option('bindir') == 'bin' ? '$ORIGIN/..' : get_option('prefix')
cli_rpath = get_option('prefix') == '/usr' ? '' : cli_prefix / get_option('libdir')

subdir('cli')
cli = executable(
  'graphrun',
  'cli/main.c',
  link_with: cli_lib,
  dependencies: cli_deps,
  install: true,
  install_rpath: cli_rpath,
)

subdir('examples')
