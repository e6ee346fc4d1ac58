# Completes graphrun and graphrund from their --help. Any other word is a file's name.
# shellcheck shell=bash

_graphrun() {
    local asked=("${1/#\~/$HOME}") pattern words
    if [[ $2 == -* ]]; then
        [[ $1 == *graphrund ]] || ((COMP_CWORD == 1)) || asked+=("${COMP_WORDS[1]}")
        pattern='(^  |, |^ +graphrun |\| )\K--[\w-]+'
    elif [[ $1 != *graphrund ]] && ((COMP_CWORD == 1)); then
        pattern='^  \K\w+(?=  )'
    else
        return 0
    fi
    words=$("${asked[@]}" --help 2>/dev/null | grep -oP "$pattern")
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}

complete -o default -F _graphrun graphrun graphrund
