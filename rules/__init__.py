"""The built-in rules. They use only `surgery.rulekit`, and are found as any other pack is."""
