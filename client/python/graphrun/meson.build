# The package is whole in the build folder, so PYTHONPATH=build/release/client/python imports it.
# Only pip installs it.

python.extension_module(
  '_native',
  binding_sources,
  dependencies: [client_dep, python.dependency()],
  # The library goes inside, and none of its symbols show.
  link_args: '-Wl,--exclude-libs,ALL',
  install: get_option('wheel'),
  install_tag: 'python-runtime',
  subdir: 'graphrun',
)

foreach name : package_files
  import('fs').copyfile(name)
endforeach
if get_option('wheel')
  python.install_sources(package_files, subdir: 'graphrun')
endif

# A private daemon is looked for beside the extension.
if get_option('daemon')
  custom_target(
    'packaged_daemon',
    input: graphrund,
    output: 'graphrund',
    command: ['install', '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
    install: get_option('wheel'),
    install_dir: python.get_install_dir() / 'graphrun',
    install_tag: 'python-runtime',
  )
endif
