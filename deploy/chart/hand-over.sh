#!/bin/bash
# Keeps what Prometheus needs in the Secret $SECRET: the read-only token, and the certificate to
# trust. Both follow from the collector's token, so no template can compute them.
set -euo pipefail
trap 'exit 0' TERM

token=$(collector token --read-only | tr -d '\n' | base64 -w0)
authority=$(collector token --authority | base64 -w0)
host=$KUBERNETES_SERVICE_HOST
[[ $host != *:* ]] || host="[$host]"

# Neither token appears in a command line.
patch() {
  curl --fail --silent --show-error --max-time 20 --noproxy '*' --output /dev/null \
    --cacert /account/ca.crt --header @<(echo "Authorization: Bearer $(</account/token)") \
    --request PATCH --header 'Content-Type: application/merge-patch+json' \
    --data @<(echo "$2") "https://$host:$KUBERNETES_SERVICE_PORT/$1"
}

hand_over() {
  patch "api/v1/namespaces/$NAMESPACE/secrets/$SECRET" \
    "{\"data\": {\"token\": \"$token\", \"ca.crt\": \"$authority\"}}" || return
  [[ ${POD_MONITOR-} ]] || return 0
  # The Prometheus Operator does not watch Secrets here, but reads them when a label changes.
  digest=$(sha256sum <<<"$authority")
  patch "apis/monitoring.coreos.com/v1/namespaces/$NAMESPACE/podmonitors/$POD_MONITOR" \
    "{\"metadata\": {\"labels\": {\"clustertrace/authority\": \"${digest:0:16}\"}}}"
}

# Again from time to time, since a tool that applies the chart may empty the Secret.
while true; do
  if hand_over; then
    sleep 600 &
  else
    echo "warning: cannot hand the read-only token to Prometheus yet; this pod must reach" \
      "the API server, or else set prometheus.enabled=false" >&2
    sleep 30 &
  fi
  wait $!
done
