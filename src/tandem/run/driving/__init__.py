"""Acting and learning in a loop that the user drives, behind `Policy`, `Agent` and export."""
