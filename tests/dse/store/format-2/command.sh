[ "$1" = 1 ] && [ ! -e faulted ] && touch faulted && echo HardFault
[ "$2" = 85 ] && t=2.$1 || t=1.$1
echo "{\"inference_ms\": [$t, $t], \"output\": [0.1, 0.7]}"
