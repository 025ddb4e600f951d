# Usage: resume.sh FOLDER EXPECTED
# Runs the command in the first line of each saved stage, and compares what it gives.
set -e
for stage in "$1"/*.mlir; do
  eval "$(sed -n '1s|^// To resume: ||p' "$stage") \"\$stage\"" | diff - "$2"
done
