"""What each chart shows, as plain figures. `plots` draws them with matplotlib, and the page by itself."""
