"""Tables as text, and the HTML report."""
