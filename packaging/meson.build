programs = {'graphrun': cli}
if get_option('daemon')
  programs += {'graphrund': graphrund}
endif

# The pages come from running the programs, which a cross build cannot do.
man = get_option('man').require(
  not meson.is_cross_build(),
  error_message: 'man pages need a native build',
)
help2man = find_program('help2man', required: man, native: true)
if help2man.found()
  man_command = [find_program('man.sh'), '@OUTPUT@', help2man]
  foreach _, program : programs
    man_command += program
  endforeach
  custom_target(
    output: 'man1',
    command: man_command,
    install: true,
    install_dir: get_option('mandir'),
    install_tag: 'man',
  )
endif

foreach name, _ : programs
  install_data(
    'completion/graphrun.bash',
    rename: name,
    install_dir: get_option('datadir') / 'bash-completion/completions',
    install_tag: 'runtime',
  )
endforeach
install_data(
  'completion/_graphrun',
  install_dir: get_option('datadir') / 'zsh/site-functions',
  install_tag: 'runtime',
)
