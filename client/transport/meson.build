client_sources += files(
  'channel.c',
  'daemon.c',
  'exchange.c',
  'hatch.c',
  'homes.c',
  'lease.c',
  'pass.c',
  'stream.c',
  'transfer.c',
  'trays.c',
)
