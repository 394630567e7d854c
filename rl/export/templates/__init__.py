"""Files that go into an exported project as they are. The app never imports them."""
