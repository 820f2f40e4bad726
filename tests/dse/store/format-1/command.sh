echo "{\"latency_ms\": $1}"
