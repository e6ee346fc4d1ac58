api_sources += files(
  'call.c',
  'channel.c',
  'hatch.c',
  'inflate.c',
  'listen.c',
  'patrol.c',
  'poller.c',
  'seats.c',
  'server.c',
)
locks_dep = declare_dependency(
  link_with: static_library(
    'locks_shim',
    files('locks.cc'),
    include_directories: includes,
    dependencies: dependency('absl_synchronization', include_type: 'system'),
  ),
)
api_deps += locks_dep
