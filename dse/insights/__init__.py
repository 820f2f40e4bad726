"""What a run shows beyond its verdict: findings, caveats, remedies, predictions and fits."""
