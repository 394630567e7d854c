"""What every tab is made of: a typed state, blocks, controls, actions and messages."""
