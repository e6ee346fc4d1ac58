project(
  'graphrun',
  'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'cpp_std=gnu++17', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGRUN_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-fno-math-errno',
  # A product and a sum are rounded separately unless the code asks for grun_vfma().
  '-ffp-contract=off',
  '-Wshadow',
  '-Wvla',
  '-Wformat=2',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wno-missing-field-initializers',
  language: 'c',
)

# Sanitizers have checks of their own, which these would hide.
if get_option('b_sanitize') == 'none' and get_option('optimization') != '0'
  add_project_arguments(
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-U_FORTIFY_SOURCE',
    '-D_FORTIFY_SOURCE=2',
    language: 'c',
  )
endif

if get_option('fuzz')
  add_project_arguments(
    '-fsanitize=fuzzer-no-link',
    '-fno-sanitize-recover=all',
    '-gline-tables-only',
    '-DGRUN_FENCED',
    '-DGRUN_POISONS=true',
    language: 'c',
  )
endif

includes = include_directories('.', 'client/include')

subdir('common')
subdir('proto')
subdir('common/rpc')
subdir('client')
if get_option('daemon')
  subdir('kernels')
  subdir('server')
endif
subdir('packaging')
if get_option('python')
  subdir('client/python')
endif
if get_option('tests') and get_option('daemon')
  subdir('tests')
endif
