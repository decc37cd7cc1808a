"""Labels for new cells: the classifier, how it adapts to a query, and when it gives no label."""
