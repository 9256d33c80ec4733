"""Tables and labels as text, CSV and LaTeX."""
