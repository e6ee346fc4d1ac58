rpc_sources = files(
  'address.c',
  'decode.c',
  'encode.c',
  'secret.c',
  'tensors.c',
  'text.c',
  'tls.c',
  'transport.c',
  'tray.c',
)
grpc_deps = [dependency('grpc', include_type: 'system'), dependency('gpr', include_type: 'system')]
rpc_deps = [common_dep, native_proto_dep, grpc_deps, dependency('openssl')]

if cc.has_function('gpr_set_log_function', dependencies: grpc_deps)
  rpc_sources += files('log_gpr.c')
else
  add_languages('cpp', native: false)
  rpc_deps += declare_dependency(
    link_with: static_library(
      'log_shim',
      'log_abseil.cc',
      include_directories: includes,
      dependencies: [
        dependency('absl_log_initialize', include_type: 'system'),
        dependency('absl_log_sink_registry', include_type: 'system'),
      ],
    ),
    # Its classes and templates are not for a shared library to export.
    link_args: '-Wl,--exclude-libs,liblog_shim.a',
  )
endif

rpc_dep = declare_dependency(
  link_with: static_library('rpc', rpc_sources, dependencies: rpc_deps),
  dependencies: rpc_deps,
)

tensorflow_deps = [rpc_dep, tensorflow_proto_dep]
tensorflow_dep = declare_dependency(
  link_with: static_library('tensorflow_tensors', 'tensorflow.c', dependencies: tensorflow_deps),
  dependencies: tensorflow_deps,
)
