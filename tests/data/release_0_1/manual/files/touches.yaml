cup: {rim: edge, side: curved, base: flat}
can: [[rim, flat], [side, curved], [base, flat]]
