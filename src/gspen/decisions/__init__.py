"""From probabilities to the labels that suit a metric and keep the rules."""
