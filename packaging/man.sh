#!/usr/bin/env bash
# Writes the man pages from the programs' own help.
# usage: man.sh FOLDER HELP2MAN GRAPHRUN [GRAPHRUND]
set -euo pipefail

folder=$1 help2man=$2 graphrun=$3 graphrund=${4-}
version=$("$graphrun" --version)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# help2man knows GNU's headings, and needs two spaces between an option and what it does.
as_gnu_help() {
    sed -E 's/^[Uu]sage: (graphrun [a-z]+|\S+)/Usage: program/
            2s/^ +graphrun/  or:  program/
            s/^(  --\S+( [A-Z][A-Z:=]*)?) ([a-z])/\1  \3/
            s/^(For example|Example): */Examples:\n/
            s/^Exit codes: */*Exit status*\n/' |
        sed -E '/^Examples:/,$s/^ *(graphrund? )/  $ \1/'
}

# page NAME SUMMARY SEE_ALSO COMMAND...
page() {
    "${@:4}" --help | as_gnu_help >"$scratch/help"
    echo "$1 ${version#* }" >"$scratch/version"
    printf '[SEE ALSO]\n%s\n' "$3" >"$scratch/more"
    (cd "$scratch" && "$help2man" cat --help-option=help --version-option=version \
        --include=more --name="$2" --source="$version" --no-info) |
        sed "s/^\.B program$/.B ${1/-/ }/" >"$folder/$1.1"
}

rm -rf "$folder"
mkdir "$folder"
commands=
while read -r command summary; do
    page "graphrun-$command" "$summary" 'graphrun(1)' "$graphrun" "$command"
    commands+="graphrun\\-$command(1), "
done < <("$graphrun" --help | grep -E '^  [a-z]+  ')
page graphrun 'run, inspect and time models' "${commands}graphrund(1)" "$graphrun"
[[ -z $graphrund ]] || page graphrund 'serve dataflow graphs' 'graphrun(1)' "$graphrund"
