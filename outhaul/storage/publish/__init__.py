"""The key `publish`: jobs' outputs side by side in a local folder, besides in their results."""
