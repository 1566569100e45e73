"""Change signals for any other adapter, through its public interface."""
