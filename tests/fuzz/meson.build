# Each target is a program, fuzz_NAME. With the option `fuzz` libFuzzer drives it; in any other
# build replay.c does, and tests/interop/stress/test_fuzz.py runs that.
fuzz_targets = {}
subdir('graphs')

harness_sources = files('harness.c', 'mutate.c')
served_model = '-DSERVED_MODEL="@0@"'.format(meson.current_source_dir() / 'served')
foreach name, dependencies : {
  'cli': [declare_dependency(link_with: cli_lib, dependencies: cli_deps)],
  'models': [api_dep, declare_dependency(link_args: '-Wl,--wrap=crc32_iscsi,--wrap=crc32_gzip_refl')],
  'requests': [
    api_dep,
    declare_dependency(
      compile_args: served_model,
      link_args: '-Wl,--wrap=grun_call_send,--wrap=grun_call_slow',
    ),
  ],
  'values': [api_dep],
}
  fuzz_targets += {
    name: {'sources': files(name + '.c') + harness_sources, 'dependencies': dependencies},
  }
endforeach

fuzzers = []
foreach name, target : fuzz_targets
  fuzzers += executable(
    'fuzz_' + name,
    target['sources'] + (get_option('fuzz') ? [] : files('replay.c')),
    dependencies: target['dependencies'],
    link_args: get_option('fuzz') ? ['-fsanitize=fuzzer'] : [],
  )
endforeach
alias_target('fuzzers', fuzzers + [daemon_link])
