# Completion for fish. The command prints the script, so that it fits the installed version of click.
_PCMK_RESTART_COMPLETE=fish_source pcmk-restart | source
