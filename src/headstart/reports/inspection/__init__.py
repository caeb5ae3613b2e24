"""What a network learned and reused. Unlike the other reports, this runs networks, and so needs torch."""
