"""The example project of `pipebeat up --example`. Its order data is synthetic."""
