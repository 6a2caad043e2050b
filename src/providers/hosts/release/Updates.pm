# What a package update has installed, and is not yet in effect.
package Updates;
use strict;
use warnings;
use Host;

# Whether the process runs code from a file that has since been replaced.
sub is_replaced { scalar(slurp("/proc/$_[0]/maps") =~ m{^\S+ ..x. [^/\n]*/(?:usr|lib|bin|sbin)\S* \(deleted\)$}m) }

# systemd then starts the new version.
sub exit_if_replaced { exit if is_replaced($$) }

# A kernel's flavour, such as cloud-amd64, and its version in a form that sorts as text.
sub kernel {
    my ($version, $flavour) = $_[0] =~ /^(.*?)((?:-[a-z][^-]*)*)$/;
    return ($flavour, $version =~ s/(\d+)/sprintf '%010d', $1/ger);
}

sub awaits_reboot {
    my ($flavour, $version) = kernel(slurp('/proc/sys/kernel/osrelease') =~ s/\n//r);
    my @installed = map { [kernel(s{^/boot/vmlinuz-}{}r)] } glob '/boot/vmlinuz-*';
    return -e '/run/reboot-required' || grep { $_->[0] eq $flavour && $_->[1] gt $version } @installed;
}

1;
