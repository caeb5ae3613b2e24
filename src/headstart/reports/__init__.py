"""Curves in; statistics, figures and a page out. Reads run folders and trains nothing."""
