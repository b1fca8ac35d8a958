"""From beliefs to the labels that suit a metric."""
