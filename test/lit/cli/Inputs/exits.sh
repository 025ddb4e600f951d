# Usage: exits.sh STATUS COMMAND...
# Prints the command's standard error. Fails unless the command exits with STATUS and prints nothing
# on standard output.
expected=$1
shift
exec 3>&1
output=$("$@" 2>&3)
status=$?
[ "$status" = "$expected" ] && [ -z "$output" ] && exit 0
echo "exit status $status, standard output '$output'" >&2
exit 1
